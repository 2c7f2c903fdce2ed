"""Starts a run from another's weights, on other data and other classes."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from circlegan_jax.config.sections import DiscriminatorSettings, GeneratorSettings
from circlegan_jax.config.settings import Settings
from circlegan_jax.runs.resuming import told_fields
from circlegan_jax.support import mesh as meshes
from circlegan_jax.support.console import say
from circlegan_jax.support.errors import UserError, listing
from circlegan_jax.training.state import Player, State


def inherit_networks(settings: Settings, source: dict[str, Any]) -> Settings:
    """A network whose widths are left open takes the source's whole design, but for fields that the user has set."""
    values, told, sources = settings.to_dict(), told_fields(settings), source.get("origin", {}).get("code", ())
    for player in (GeneratorSettings, DiscriminatorSettings):
        if (own := values[player.section]).get("widths") == ():
            theirs = player.from_dict(source[player.section], sources).network
            design = {"architecture": theirs.name, **dataclasses.asdict(theirs)}
            if design.get("code_size") and not own["code_size"] and "generator.code_size" not in told:
                _train_for_codes(values, source, told)
            own |= {
                name: value
                for name, value in design.items()
                if name == "widths" or f"{player.section}.{name}" not in told
            }
    if settings.is_unsized:  # The design includes the images that it draws.
        values["data"] |= {
            name: source["data"][name] for name in ("image_size", "channels") if f"data.{name}" not in told
        }
    return Settings.from_dict(values)


def _train_for_codes(values: dict[str, Any], source: dict[str, Any], told: dict[str, Any]) -> None:
    """A G that inherits codes needs the reals' labels, and the pull that it learnt under."""
    if "fake_labels" not in told:
        values["fake_labels"] = "real"
    if "pull" in source["regularisers"]:
        values["regularisers"].setdefault("pull", source["regularisers"]["pull"])


def transfer(
    fresh: State, g: dict[str, Any], d: dict[str, Any], their_classes: list[str], our_classes: list[str]
) -> State:
    """`fresh`, with every variable that fits replaced by the source's. The optimisers start anew."""
    players: dict[str, Any] = {}
    for name, theirs in (("generator", g), ("discriminator", d)):
        player = getattr(fresh, name)
        ours, theirs = (traverse_util.flatten_dict(tree) for tree in (player.variables, theirs))
        fitted = {path: _fit(path, value, theirs.get(path), their_classes, our_classes) for path, value in ours.items()}
        new = sorted({_layer(path) for path, value in fitted.items() if value is None and path[0] == "params"})
        kept = sum(ours[path].size for path, value in fitted.items() if value is not None and path[0] == "params")
        if name == "generator" and not kept:
            raise UserError(
                "No weight of finetune_from fits this generator. Set generator.widths=() to take its design."
            )
        total = sum(leaf.size for leaf in jax.tree.leaves(player.params))
        say(f"The {name} keeps {kept:,} of {total:,} parameters. Re-initialised: {listing(new, 40) or 'nothing'}.")
        placed = {path: ours[path] if v is None else meshes.place(v, ours[path].sharding) for path, v in fitted.items()}
        players[name] = Player.from_tree(player.to_tree() | traverse_util.unflatten_dict(placed))
    if unseen := [name for name in our_classes if name not in their_classes]:
        say(f"New classes start from the mean of G's old ones: {listing(unseen)}.")
    return dataclasses.replace(
        fresh, **players, average=jax.tree.map(lambda leaf: leaf.copy(), players["generator"].params)
    )


def _layer(path: tuple[str, ...]) -> str:
    return "/".join(path[1:] if path[-2] == "head" else path[1:-1])


def _fit(path: tuple[str, ...], ours: jax.Array, theirs: Any, their_classes: list[str], our_classes: list[str]) -> Any:
    """The source's value in our shape, or None. Class 3 there is not class 3 here, so rows go by name."""
    if theirs is None or path[0] == "method":
        return None
    is_norm_table = path[-1] in ("scale", "shift") and 2 in (ours.ndim, theirs.ndim)
    in_generator_table = is_norm_table or path[1:] in (("embedding",), ("embedding", "kernel"))
    if in_generator_table and theirs.shape[-1] == ours.shape[-1]:
        table = np.atleast_2d(theirs)
        rows = dict(zip(their_classes, table, strict=False)) if theirs.ndim == 2 else {}
        return np.stack([rows.get(name, table.mean(0)) for name in our_classes]) if ours.ndim == 2 else table.mean(0)
    per_class = path[1] == "classifier" or path[-1] in ("centers", "pivots") or "embedding" in path
    return theirs if theirs.shape == ours.shape and not (per_class and their_classes != our_classes) else None
