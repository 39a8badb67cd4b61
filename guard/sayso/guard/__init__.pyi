from .costs import Costs as Costs
from .errors import SaysoError as SaysoError
from .policy import Policy as Policy
from .rules import Rule as Rule
