# For --config. A Job that names no queue is refused.
queueing:
  requireQueueName: true
