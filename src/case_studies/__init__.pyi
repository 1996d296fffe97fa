from ._batch import batch as batch
from ._batch_result import Batch as Batch
