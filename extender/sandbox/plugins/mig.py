"""HAMi 2.10's plugin on a MIG node: it creates each instance where the scheduler's record says. No I/O."""

from extender.sandbox import hami, instances, keys
from extender.sandbox.plugins.scene import Scene, check_size
from extender.values.objects import Json, annotations_of, key_of


def create_instances(
    scene: Scene, cards: dict[str, Json], container: int, slot: list[hami.Slice]
) -> dict[str, str]:
    """Check a container's records, and return the annotation with the identities of its instances added."""
    records = instances.records_of(scene.pod)
    own = sorted((each for each in records if each.container == container), key=lambda each: each.device)
    if len(own) != len(slot):
        raise ValueError(f"container {container} has {len(own)} MIG records for {len(slot)} devices")
    _check_clean_up(scene, cards)
    for record, each in zip(own, slot, strict=True):
        if record.card != each.uuid:
            raise ValueError(f"the MIG record names {record.card}, but the slot names {each.uuid}")
        check_size(each, _profile_of(record, cards[each.uuid])["memoryMB"])
    scene.check_instances()
    for record in own:
        record.mig_uuid = f"MIG-{record.card}-{record.profile}-{record.placement.start}"
        record.gpu_instance = record.placement.start + 1
        record.compute_instance = 0
    return {instances.RECORDS: instances.format_records(records)}


def _profile_of(record: instances.Record, card: Json) -> Json:
    """Find a record's profile, and check that the card allows it at the record's placement."""
    profiles: list[Json] = card.get("migProfiles", [])
    for profile in profiles:
        if profile["name"] == record.profile:
            if record.placement.model_dump() not in profile["placements"]:
                raise ValueError(f"{record.placement} is not a placement of {record.profile}")
            return profile
    raise ValueError(f"{record.card} has no MIG profile {record.profile}")


def _check_clean_up(scene: Scene, cards: dict[str, Json]) -> None:
    """Raise a `ValueError` if the plugin cannot destroy the instances that no live pod names.

    It tries that on all of the node's cards before each Allocate, and takes a terminating pod for gone.
    """
    for pod in (scene.pod, *scene.others):
        if "deletionTimestamp" not in pod["metadata"]:
            for record in instances.records_of(pod):
                if record.card not in cards:
                    raise ValueError(f"{key_of(pod)} has a MIG record for the unknown card {record.card}")
    for pod in scene.holders:
        # The containers of any other terminating pod stop at once.
        still_runs = "deletionTimestamp" in pod["metadata"] and keys.LINGER in annotations_of(pod)
        if still_runs and annotations_of(pod).get(instances.RECORDS):
            raise ValueError(f"cannot destroy the MIG instance of {key_of(pod)}, whose containers still run")
