from ._check import Check as Check
from ._check import check as check
from ._fact_figures import facts_figure as facts_figure
from ._facts import FACTS as FACTS
from ._facts import Fact as Fact
from ._facts import Measurement as Measurement
from ._facts import stylized_facts as stylized_facts
from ._posterior_paths import PosteriorPaths as PosteriorPaths
