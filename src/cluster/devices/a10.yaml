format: tutti-device
version: 1
name: a10
alias: a10
family: ampere
relative: l40s                 # The nearest other device with timed kernels: GDDR6, and a low power limit
peak_tflops: 125               # NVIDIA A10 data sheet, dense
fp8_tflops: 0                  # NVIDIA A10 data sheet lists none
fp4_tflops: 0                  # NVIDIA A10 data sheet lists none
fp32_tflops: 31.2              # NVIDIA A10 data sheet
memory_gib: 22.0               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 600           # NVIDIA A10 data sheet
cache_mib: 6                   # NVIDIA Ampere GA102 GPU Architecture whitepaper
multiprocessors: 72            # NVIDIA A10 data sheet: 72 RT cores, one in each
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 150                   # NVIDIA A10 data sheet
host_gb_per_s: 32              # PCIe 4.0 x16: NVIDIA A10 data sheet
gpu_link: pcie                 # Assumed: a common server
gpu_link_gb_per_s: 32          # The host link
gpus_per_node: 4               # Assumed: a common server
nvlink_domain: 4               # Assumed: a common server
network: roce                  # Assumed: a common server
network_gbps: 100              # Assumed: a common server
