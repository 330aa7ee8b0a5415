"""Scripts with #SBATCH directives."""

from obit.formats.slurm.grammar import GRAMMAR
from obit.formats.slurm.ids import obit_id
from obit.formats.slurm.job import appends, read, wrapped

__all__ = ["GRAMMAR", "appends", "obit_id", "read", "wrapped"]
