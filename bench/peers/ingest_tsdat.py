"""tsdat 0.10, one run a file as its own runner does it, but with the pipeline made only once."""

import os
import sys
from pathlib import Path

os.environ["TSDAT_STORAGE_ROOT"] = "out"
sys.path.insert(0, "")

from tsdat import PipelineConfig

pipeline = PipelineConfig.from_yaml(Path(sys.argv[1])).instantiate_pipeline()
for file in sorted(Path("raw").absolute().iterdir()):
    pipeline.run([str(file)])
