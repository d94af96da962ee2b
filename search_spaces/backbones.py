"""The names that `backbone` may take."""

PERCEPTRONS = ("mlp", "residual_mlp")
SMALL_CNN = "cnn"
# Asking timm imports torch, which takes seconds.
_WELL_KNOWN = (
    "vit_small_patch14_dinov2.lvd142m",
    "resnet18",
    "resnet18.a1_in1k",
    "resnet34",
    "resnet50",
    "efficientnet_b0",
    "mobilenetv3_small_100",
    "convnext_tiny",
)
# timm's modules whose models `methods.core.trunks.trunk_parts` can cut. They hold all the well-known ones.
FAMILIES_WITH_BLOCKS = ("resnet", "efficientnet", "mobilenetv3", "convnext")

# `methods.core.backbones.register_backbone` adds to it.
plug_in_names: set[str] = set()


def is_timm(name: str) -> bool:
    """Whether the name is left to timm, which may not know it."""
    return name not in (*PERCEPTRONS, SMALL_CNN, *plug_in_names)


def unknown_trunk(name: str) -> str | None:
    """Why no backbone has this name, with the alternatives."""
    if not is_timm(name) or name in _WELL_KNOWN:
        return None
    import difflib
    import importlib

    timm = importlib.import_module("timm")
    tagged = timm.list_pretrained()
    if name in tagged or name in timm.list_models():
        return None
    names = [SMALL_CNN, *plug_in_names, *(tagged if "." in name else timm.list_models())]
    close = " or ".join(difflib.get_close_matches(name, names, 2)) or "resnet18"
    return f"there is no backbone {name!r}; use cnn, a timm model such as {close}, or a plug-in's"


def has_blocks(name: str) -> bool:
    """Whether the trunk of this name can be cut before its last blocks."""
    if not is_timm(name):
        return name not in plug_in_names
    if name in _WELL_KNOWN:
        return True
    import importlib

    timm = importlib.import_module("timm")
    return name.partition(".")[0] in timm.list_models(module=list(FAMILIES_WITH_BLOCKS))
