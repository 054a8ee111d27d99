"""Keeps users' gin files working when a later release takes a name that they already use.

gin refuses a short name that two configurables share. Where one of them is ours and newer than
release 0.1, the short name means the user's. Ours is then still `input_gen.<name>`.
"""

import gin

_NEWER_THAN_0_1 = {
    *(f"input_gen.{x}" for x in ("Filter", "Split", "Sample", "Map", "FlatMap", "Windows")),
    *(f"input_gen.{x}" for x in ("Bucket", "Pack", "MaskOf", "adamw", "specs_from")),
    *(f"input_gen.{x}InputGenerator" for x in ("Table", "Indexed", "ImageFolder")),
    *(f"input_gen_models.{x}" for x in ("WideAndDeepClassifier", "census_folder")),
}


def give_way_to_users() -> None:
    names = gin.config._REGISTRY
    usual = names.matching_selectors

    def matching(partial: str) -> list[str]:
        found = usual(partial)
        return [each for each in found if each not in _NEWER_THAN_0_1] or list(found)

    names.matching_selectors = matching
