apiVersion: v2
name: vgpu-extender
description: Queues jobs and packs HAMi vGPU slices onto real cards, in place of HAMi's scheduler and Kueue
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
