# 64 GPUs of four types. See zf-hardware(5). The prices are made up.
nodes:
  - {name: h, gpu: H100, gpus: 8, host_memory: 1TiB, cores: 96, price: 24}
  - {name: a, count: 2, gpu: A100 80GB, gpus: 8, host_memory: 1TiB, cores: 64, price: 12}
  - {name: l, count: 4, gpu: L40S, gpus: 4, host_memory: 512GiB, cores: 32, price: 4}
  - {name: r, count: 6, gpu: RTX 3090, gpus: 4, host_memory: 256GiB, cores: 16, price: 1,
     nvlink: false, network: 10Gb/s}
