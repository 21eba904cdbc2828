"""Making the encoder that a site's own file names."""

from importlib.metadata import entry_points
from typing import Any

from fedaudit.config.models import LocalModel, Model
from fedaudit.embedding.encoders.encoder import Array, Encoder
from fedaudit.embedding.encoders.memory import as_memory_error
from fedaudit.errors import FedauditError, InputError, listing

PLUGIN_GROUP = "fedaudit.encoders"
_BRAINMARKS = "brainmarks:"


def load_plugin(model: Model, local: LocalModel, coordinates: Array | None, device: str) -> Encoder:
    """Call the plug-in's factory, or the factory's ``untrained`` if the study asks for that control."""
    try:
        with as_memory_error():
            factory = _factory(local.plugin)
            if not model.untrained:
                return factory(weights=local.weights, coordinates=coordinates, device=device)
            if not callable(getattr(factory, "untrained", None)):
                raise InputError(
                    f"The plug-in {local.plugin} has no untrained control. Take that model out of the study, or give "
                    "the plug-in's factory a method untrained(seed, coordinates, device)."
                )
            return factory.untrained(seed=model.seed, coordinates=coordinates, device=device)
    except (FedauditError, MemoryError):
        raise
    except Exception as error:
        message = f"The plug-in {local.plugin} cannot be loaded. {type(error).__name__}: {error}"
        if coordinates is None:
            message += "\nIf it needs the regions' coordinates, set atlas under [embedding] in the site file."
        raise InputError(message) from error


def _factory(name: str | None) -> Any:
    if name and name.startswith(_BRAINMARKS):
        from fedaudit.embedding.encoders.brainmarks import factory_of

        return factory_of(name.removeprefix(_BRAINMARKS))
    installed = entry_points(group=PLUGIN_GROUP)
    if name is None or name not in installed.names:
        named = "names none" if name is None else f"names {name!r}"
        raise InputError(
            f"The study uses a plug-in encoder, and the site's file {named}. Installed: "
            f"{listing(sorted(installed.names)) or 'none'}. Install the plug-in and set plugin to its name."
        )
    return installed[name].load()
