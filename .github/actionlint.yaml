self-hosted-runner:
  labels: [gpu, h100, mi300]
