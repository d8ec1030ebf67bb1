"""write_logs.py URL logs 111 and then 222, with a flush after each, as CSV and for TensorBoard."""

import sys

from lightning.pytorch.loggers import CSVLogger
from torch.utils.tensorboard import SummaryWriter

table = CSVLogger(sys.argv[1])
with SummaryWriter(sys.argv[1]) as board:
    for number in (111, 222):
        table.log_metrics({"loss": number})
        table.save()
        board.add_text("loss", str(number))
        board.flush()
