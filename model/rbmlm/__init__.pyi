from .analysis.vectors import WordVectors as WordVectors
from .api.decoder import Decoder as Decoder
from .api.decoder import Extension as Extension
from .api.decoder import State as State
from .api.scorer import Scorer as Scorer
from .api.sources import Sources as Sources
from .api.values import Guess as Guess
from .api.values import Scores as Scores
from .errors import InputError as InputError
from .errors import LimitError as LimitError
from .errors import ModelError as ModelError
from .errors import RbmlmError as RbmlmError
from .model import Model as Model
from .scoring.local_scorer import LocalScorer as LocalScorer
from .scoring.local_scorer import load as load
from .scoring.local_scorer import load_ensemble as load_ensemble
from .storage.model_file import read_model as read_model
from .storage.model_file import write_model as write_model
from .tables.quantizing import quantize as quantize
from .text.reader import read_lines as read_lines
from .text.settings import TextSettings as TextSettings

__version__: str
