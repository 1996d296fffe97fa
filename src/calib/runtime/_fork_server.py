"""The first import of the process that workers are forked from. It has to come before NumPy's."""

import gc
import os

from ._processes import ONE_THREAD, settle

os.environ.update(ONE_THREAD)
settle()
# A worker that searched the libraries' objects for garbage would copy the pages that it shares.
os.register_at_fork(before=gc.freeze)
