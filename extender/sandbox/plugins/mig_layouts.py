"""The plugin of HAMi 2.5 to 2.9 on a MIG node: it gives a whole card the layout that an id names. No I/O.

The real one checks almost nothing. It repartitions a card under its users, and answers a bad id with the
parent card or with no device.
"""

import orjson

from extender.sandbox import hami, instances, keys
from extender.sandbox.catalogue import Layout, chart_layouts
from extender.sandbox.plugins.scene import Scene, check_size
from extender.values.objects import Json, annotations_of, key_of


def check(scene: Scene, card: Json, each: hami.Slice) -> None:
    """Raise a `ValueError` unless an id names a free instance that can be made without harm."""
    instance = instances.parse_suffix(each)
    if instance is None or instance.layout is None:
        raise ValueError(f"{each.uuid} is on a MIG card, but does not end in [layout-position]")
    layouts = _layouts(scene.node, card)
    if instance.layout >= len(layouts):
        raise ValueError(f"{each.uuid}: the plugin knows {len(layouts)} layouts for {card.get('type')}")
    layout = layouts[instance.layout]
    if instance.start >= len(layout):
        raise ValueError(f"{each.uuid}: layout {instance.layout} has {len(layout)} positions")
    check_size(each, layout[instance.start])
    if instance not in [holding.instance for holding in instances.holdings_of(scene.pod)]:
        raise ValueError(f"{each.uuid} is missing from {hami.NVIDIA.allocated}")
    for holder in scene.holders:
        if f"{each.card}," in annotations_of(holder).get(hami.NVIDIA.allocated, ""):
            raise ValueError(
                f"{each.card} would be partitioned under {key_of(holder)}, which holds it undivided"
            )
    scene.check_instances()


def _layouts(node: Json, card: Json) -> list[Layout]:
    described: dict[str, list[Layout]] = orjson.loads(annotations_of(node).get(keys.MIG_LAYOUTS, "{}"))
    return described.get(card["id"]) or chart_layouts(card.get("type", ""))
