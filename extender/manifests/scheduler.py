"""The KubeSchedulerConfiguration that sends pods through us."""

from extender.config.settings import Settings
from extender.manifests.inputs import Inputs, inputs_for
from extender.manifests.registration import WebhookTarget
from extender.scheduler.binding import HTTP_TIMEOUT_SECONDS
from extender.values.objects import Json

# These favour empty nodes, and together would outvote packing.
_SPREADING_SCORERS = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality")


def scheduler_configuration(settings: Settings, url: str) -> Json:
    """Build the KubeSchedulerConfiguration with our profiles and our extender entries."""
    # Nothing in it depends on our namespace.
    return scheduler_configuration_from(inputs_for(settings, WebhookTarget(namespace="")), url)


def scheduler_configuration_from(inputs: Inputs, url: str) -> Json:
    """Build it from the inputs. The chart repeats each profile and resource that a placeholder names."""
    url = url.rstrip("/")
    managed = [{"name": name, "ignoredByScheduler": True} for name in inputs.resources]
    # Filter has to see these in order to refuse them.
    managed += [{"name": name, "ignoredByScheduler": False} for name in inputs.unsupported_resources]
    common = {"weight": 1, "nodeCacheCapable": True, "enableHTTPS": url.startswith("https:")}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        # Otherwise a large cluster offers us only a sample of its nodes, none of which may have a free card.
        "percentageOfNodesToScore": 100,
        # The default Lease is the default scheduler's.
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"qps": 200, "burst": 400},
        "profiles": [
            {
                "schedulerName": profile,
                "plugins": {"score": {"disabled": [{"name": name} for name in _SPREADING_SCORERS]}},
                "pluginConfig": [{"name": "PodTopologySpread", "args": {"defaultingType": "List"}}],
            }
            for profile in inputs.profiles
        ],
        "extenders": [
            common
            | {
                "urlPrefix": url,
                "filterVerb": "filter",
                "prioritizeVerb": "prioritize",
                "preemptVerb": "preempt",
                "bindVerb": "bind",
                "httpTimeout": f"{HTTP_TIMEOUT_SECONDS}s",
                "ignorable": False,  # Else a failed bind would place the pod with no cards.
                "managedResources": managed,
            },
            common
            | {
                "urlPrefix": f"{url}/cpu",
                "prioritizeVerb": "prioritize",
                "httpTimeout": "1s",
                "ignorable": True,
            },
        ],
    }
