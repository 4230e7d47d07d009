format: tutti-device
version: 1
name: mi355x
alias: mi355x
family: cdna4
relative: mi355x               # Its own kernels were timed
peak_tflops: 2516.6            # AMD Instinct MI355X data sheet, dense
fp8_tflops: 5033.2             # AMD Instinct MI355X data sheet, dense
fp4_tflops: 10066.3            # AMD Instinct MI355X data sheet, dense MXFP4
fp32_tflops: 157.3             # AMD Instinct MI355X data sheet
memory_gib: 288                # AMD Instinct MI355X data sheet
memory_gb_per_s: 8000          # AMD Instinct MI355X data sheet
cache_mib: 256                 # AMD Instinct MI355X data sheet: Infinity Cache
multiprocessors: 256           # AMD Instinct MI355X data sheet
exponentials: 16               # A quarter of the 64 lanes of a compute unit
power_w: 1400                  # AMD Instinct MI355X data sheet
host_gb_per_s: 64              # PCIe 5.0 x16: AMD Instinct MI355X data sheet
gpu_link: mesh                 # AMD Instinct MI355X Platform
gpu_link_gb_per_s: 537.6       # AMD Instinct MI355X data sheet: seven links, one direction
gpus_per_node: 8               # AMD Instinct MI355X Platform
nvlink_domain: 8               # AMD Instinct MI355X Platform
network: roce                  # Assumed: it depends on the site
network_gbps: 3200             # Assumed: it depends on the site
