"""HAMi's labels and annotations that no single vendor owns, and ours beside them."""

NODE = "hami.io/vgpu-node"
TIME = "hami.io/vgpu-time"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"
NODE_LOCK = "hami.io/mutex.lock"
DEVICE_CORDON = "hami.io/device-cordon"
NODE_POLICY = "hami.io/node-scheduler-policy"
GPU_POLICY = "hami.io/gpu-scheduler-policy"
SCORING_WEIGHTS = "hami.io/device-scoring-weights"
WEBHOOK = "hami.io/webhook"

# Changing it makes kube-scheduler retry a pod, and makes a late Binding fail its precondition.
TOUCHED = "vgpu-extender/touched"
