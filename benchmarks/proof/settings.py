"""What is trained, said once for PyTorch and for tutti."""

from dataclasses import dataclass
from pathlib import Path

RANKS = 2

# A config.json of Transformers, which tutti reads too.
LLAMA = Path(__file__).with_name("llama.json")


@dataclass(frozen=True)
class Setting:
    framework: str
    mbit_per_s: int
    micro_batch: int
    seq_len: int
    bucket_cap_mb: int = 0  # DDP's; 0 leaves its default.

    def job_flags(self) -> list[str]:
        flags = f"--framework {self.framework} --gpus {RANKS} --dtype fp32 --kernels basic --seq-len {self.seq_len}"
        flags += f" --micro-batch {self.micro_batch} --global-batch {RANKS * self.micro_batch}"
        flags += " --set foreach=false"  # AdamW's default on a CPU.
        if self.bucket_cap_mb:
            flags += f" --set bucket_cap_mb={self.bucket_cap_mb}"
        # FSDP2 overlaps by means of streams, which a CPU does not have.
        if self.framework == "fsdp2":
            flags += " --no-overlap"
        return flags.split()


SETTINGS = [
    Setting("ddp", 4000, 1, 128),
    Setting("fsdp2", 4000, 1, 128),
    Setting("ddp", 4000, 2, 256),
    Setting("ddp", 1000, 1, 256, bucket_cap_mb=4),
    Setting("fsdp2", 4000, 2, 256),
    Setting("ddp", 4000, 4, 256, bucket_cap_mb=4),
    Setting("fsdp2", 1000, 1, 128),
]
