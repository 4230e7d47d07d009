format: tutti-device
version: 1
name: rtx-a6000
alias: a6000
family: ampere
relative: l40s                 # The nearest other device with timed kernels: GDDR6, and a low power limit
peak_tflops: 154.8             # NVIDIA RTX A6000 data sheet, dense
fp8_tflops: 0                  # NVIDIA RTX A6000 data sheet lists none
fp4_tflops: 0                  # NVIDIA RTX A6000 data sheet lists none
fp32_tflops: 38.7              # NVIDIA RTX A6000 data sheet
memory_gib: 47.4               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 768           # NVIDIA RTX A6000 data sheet
cache_mib: 6                   # NVIDIA Ampere GA102 GPU Architecture whitepaper
multiprocessors: 84            # NVIDIA Ampere GA102 GPU Architecture whitepaper
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 300                   # NVIDIA RTX A6000 data sheet
host_gb_per_s: 32              # PCIe 4.0 x16: NVIDIA RTX A6000 data sheet
gpu_link: pcie                 # Without the NVLink bridge, which joins pairs only
gpu_link_gb_per_s: 32          # The host link
gpus_per_node: 8               # Assumed: a common server
nvlink_domain: 8               # Assumed: a common server
network: roce                  # Assumed: a common server
network_gbps: 100              # Assumed: a common server
