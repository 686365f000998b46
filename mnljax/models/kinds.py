"""The kinds of model. They have the same methods wherever their callers do not care which it is."""

from mnljax.models.bandit import BanditModel
from mnljax.models.linear_gaussian import LinearGaussianModel
from mnljax.models.logit import LogitModel

MdpModel = LogitModel | LinearGaussianModel
Model = MdpModel | BanditModel


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model is a {type(model).__name__}; pass a model, such as env.model")


def continues(model: object) -> bool:
    """Whether each episode is one step of a path that is never reset."""
    return isinstance(model, LogitModel) and model.criterion.continues
