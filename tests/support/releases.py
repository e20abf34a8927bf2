"""wal-c 0.1: its binary, if EARLIER_WAL_C names one, and an archive that it wrote."""

import os
from pathlib import Path

EARLIER_WAL_C = Path(os.environ["EARLIER_WAL_C"]) if os.environ.get("EARLIER_WAL_C") else None
RECORDED_BY_0_1 = Path(__file__).parent.parent / "data/wal-c-0.1.tar.xz"
