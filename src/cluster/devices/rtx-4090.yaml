format: tutti-device
version: 1
name: rtx-4090
alias: 4090
family: ada
relative: l40s                 # The nearest other device with timed kernels
peak_tflops: 165.2             # NVIDIA Ada GPU Architecture whitepaper, dense, summed in FP32
fp8_tflops: 330.3              # NVIDIA Ada GPU Architecture whitepaper, dense, summed in FP32
fp4_tflops: 0                  # NVIDIA Ada GPU Architecture whitepaper lists none
fp32_tflops: 82.6              # NVIDIA Ada GPU Architecture whitepaper
memory_gib: 23.6               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 1008          # NVIDIA Ada GPU Architecture whitepaper
cache_mib: 72                  # NVIDIA Ada GPU Architecture whitepaper
multiprocessors: 128           # NVIDIA Ada GPU Architecture whitepaper
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 450                   # NVIDIA Ada GPU Architecture whitepaper
host_gb_per_s: 32              # PCIe 4.0 x16: NVIDIA Ada GPU Architecture whitepaper
gpu_link: pcie-no-peer         # NVIDIA's driver gives GeForce cards no peer access
gpu_link_gb_per_s: 32          # The host link
gpus_per_node: 8               # Assumed: a common server
nvlink_domain: 8               # Assumed: a common server
network: roce                  # Assumed: a common server
network_gbps: 100              # Assumed: a common server
