from ._refunds import REFUNDS as REFUNDS
from .registry import SCENARIOS as SCENARIOS
from .registry import find_scenario as find_scenario
from .scenario import Scenario as Scenario
from .simulation import ScenarioSimulation as ScenarioSimulation
from .simulation import TaskResult as TaskResult
from .task import SIMULATED_REVIEWER as SIMULATED_REVIEWER
from .task import ScenarioTask as ScenarioTask
