format: tutti-device
version: 1
name: mi300x
alias: mi300x
family: cdna3
relative: mi300x               # Its own kernels were timed
peak_tflops: 1307.4            # AMD Instinct MI300X data sheet, dense
fp8_tflops: 2614.9             # AMD Instinct MI300X data sheet, dense
fp4_tflops: 0                  # AMD Instinct MI300X data sheet lists none
fp32_tflops: 163.4             # AMD Instinct MI300X data sheet
memory_gib: 192                # AMD Instinct MI300X data sheet
memory_gb_per_s: 5300          # AMD Instinct MI300X data sheet
cache_mib: 256                 # AMD Instinct MI300X data sheet: Infinity Cache
multiprocessors: 304           # AMD Instinct MI300X data sheet
exponentials: 16               # A quarter of the 64 lanes of a compute unit
power_w: 750                   # AMD Instinct MI300X data sheet
host_gb_per_s: 64              # PCIe 5.0 x16: AMD Instinct MI300X data sheet
gpu_link: mesh                 # AMD Instinct MI300X Platform
gpu_link_gb_per_s: 448         # AMD Instinct MI300X data sheet: seven links, one direction
gpus_per_node: 8               # AMD Instinct MI300X Platform
nvlink_domain: 8               # AMD Instinct MI300X Platform
network: roce                  # Assumed: it depends on the site
network_gbps: 3200             # Assumed: it depends on the site
