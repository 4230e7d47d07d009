format: tutti-device
version: 1
name: h100-96gb-hbm2e-500w
alias: h100-500w
family: hopper
relative: h100-sxm-80gb        # The nearest other device with timed kernels
peak_tflops: 989               # NVIDIA H100 data sheet, dense
fp8_tflops: 1979               # NVIDIA H100 data sheet, dense
fp4_tflops: 0                  # NVIDIA H100 data sheet lists none
fp32_tflops: 67                # NVIDIA H100 data sheet
memory_gib: 95.0               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 2400          # torchtitan's benchmark reports
cache_mib: 50                  # NVIDIA H100 Tensor Core GPU Architecture whitepaper
multiprocessors: 132           # NVIDIA H100 Tensor Core GPU Architecture whitepaper
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 500                   # torchtitan's benchmark reports
host_gb_per_s: 64              # PCIe 5.0 x16: NVIDIA H100 data sheet
gpu_link: nvswitch             # torchtitan's benchmark reports
gpu_link_gb_per_s: 450         # NVIDIA H100 data sheet, one direction
gpus_per_node: 8               # torchtitan's benchmark reports
nvlink_domain: 8               # torchtitan's benchmark reports
network: roce                  # torchtitan's benchmark reports
network_gbps: 3200             # torchtitan's benchmark reports
