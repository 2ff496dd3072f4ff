"""Where a layout's datasets are stored: in the output folder, or in a bucket of S3."""

import os

from headrace.datasets.shelf import Shelf
from headrace.datasets.specs import Layout
from headrace.frames.services import Services


def shelf_of(run: Services, layout: Layout) -> Shelf:
    """A bucket is used unless the caller chose another output folder than the one that keeps its records."""
    local = Shelf.of(run)
    if layout.remote is None or os.path.normpath(layout.remote[1]) != os.path.normpath(local.root):
        return local
    from headrace.formats._bucket import BucketShelf

    location = layout.remote[0]
    return run.context.shared(location, lambda: BucketShelf(run, location))
