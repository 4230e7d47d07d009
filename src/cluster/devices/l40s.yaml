format: tutti-device
version: 1
name: l40s
alias: l40s
family: ada
relative: l40s                 # Its own kernels were timed
peak_tflops: 362               # NVIDIA L40S data sheet, dense
fp8_tflops: 733                # NVIDIA L40S data sheet, dense
fp4_tflops: 0                  # NVIDIA L40S data sheet lists none
fp32_tflops: 91.6              # NVIDIA L40S data sheet
memory_gib: 44.4               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 864           # NVIDIA L40S data sheet
cache_mib: 96                  # NVIDIA Ada GPU Architecture whitepaper, for the L40
multiprocessors: 142           # NVIDIA Ada GPU Architecture whitepaper, for the L40
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 350                   # NVIDIA L40S data sheet
host_gb_per_s: 32              # PCIe 4.0 x16: NVIDIA L40S data sheet
gpu_link: pcie                 # NVIDIA L40S data sheet: no NVLink
gpu_link_gb_per_s: 32          # The host link
gpus_per_node: 8               # Assumed: a common server
nvlink_domain: 8               # Assumed: a common server
network: roce                  # Assumed: a common server
network_gbps: 400              # Assumed: a common server
