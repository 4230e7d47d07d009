format: tutti-device
version: 1
name: gh200
alias: gh200
family: hopper
relative: h200-sxm-141gb       # The nearest other device with timed kernels
peak_tflops: 989               # NVIDIA GH200 data sheet, dense
fp8_tflops: 1979               # NVIDIA GH200 data sheet, dense
fp4_tflops: 0                  # NVIDIA GH200 data sheet lists none
fp32_tflops: 67                # NVIDIA GH200 data sheet
memory_gib: 95.0               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 4000          # NVIDIA GH200 data sheet
cache_mib: 50                  # The H100's chip
multiprocessors: 132           # The H100's chip
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 700                   # Assumed: the H100's, of up to 1,000 W that it shares with its CPU
host_gb_per_s: 450             # NVLink-C2C, one direction: NVIDIA GH200 data sheet
gpu_link: nvlink               # CSCS Alps
gpu_link_gb_per_s: 450         # NVIDIA GH200 data sheet, one direction
gpus_per_node: 4               # CSCS Alps
nvlink_domain: 4               # CSCS Alps
network: slingshot             # CSCS Alps
network_gbps: 800              # CSCS Alps
