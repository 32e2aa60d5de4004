self-hosted-runner:
  labels: [gpu, a100, h100, mi300, trusted]
