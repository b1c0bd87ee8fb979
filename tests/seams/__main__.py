"""Run more seeds than CI does: `python -m tests.seams FIRST COUNT [ROUNDS]`."""

import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from tests.seams.run import play

first, count, *rounds = map(int, sys.argv[1:])
failed = []
for seed in range(first, first + count):
    folder = Path(tempfile.mkdtemp(prefix=f"seams-{seed}-"))
    try:
        play(seed, folder, *rounds or [3], patience=60)
    except Exception:  # noqa: BLE001
        failed.append(seed)
        print(f"Seed {seed} failed. Its sites are in {folder}.\n{traceback.format_exc()}")
    else:
        shutil.rmtree(folder)
print(f"{len(failed)} of {count} seeds failed.", *failed)
sys.exit(bool(failed))
