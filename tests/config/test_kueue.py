import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
import yaml

from extender.config.files import ConfigError
from extender.config.kueue import read_kueue_config
from extender.queueing.settings import (
    FRAMEWORKS,
    AdmissionFairSharing,
    QueueingSettings,
    Retention,
    Transformation,
    WaitForPodsReady,
)
from extender.values.selectors import Requirement

DEFAULTS = QueueingSettings(transformations=(Transformation("a", {"b": Fraction(1)}),), check_fit=False)
FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
EXAMPLES = Path(__file__).parents[2] / "deploy" / "examples"


def configuration(body, version="v1beta2"):
    return f"apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n{body}\n"


def config_map(text, key="controller_manager_config.yaml"):
    return yaml.safe_dump({"apiVersion": "v1", "kind": "ConfigMap", "data": {key: text}})


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "kueue.yaml"
        path.write_text(text)
        return read_kueue_config(path, DEFAULTS)

    return read


@pytest.mark.parametrize("body", ["", "resources:", "resources: {}", "integrations: {frameworks: []}"])
def test_a_file_that_says_nothing_keeps_the_defaults(read, body):
    assert read(configuration(body)) == (DEFAULTS, [])


@pytest.mark.parametrize("wrap", [str, config_map])
def test_every_setting_that_we_use_is_read(read, wrap):
    body = """
manageJobsWithoutQueueName: true
managedJobsNamespaceSelector: {matchLabels: {queued: "yes"}}
integrations: {frameworks: [pod], labelKeysToCopy: [team]}
resources:
  quotaCheckStrategy: IgnoreUndeclared
  transformations:
  - {input: x.io/mem, strategy: Replace, multiplyBy: x.io/gpu, outputs: {a: 0.1, b: 1Ki, c: -2, d: 0.0000001}}
  - {input: x.io/gpu}
"""
    factors = {"a": Fraction(1, 10), "b": 1024, "c": -2, "d": Fraction(1, 10**7)}
    expected = replace(
        DEFAULTS,
        manage_jobs_without_queue_name=True,
        managed_jobs_namespace_selector=(Requirement("queued", "In", ("yes",)),),
        frameworks=frozenset({"pod"}),
        label_keys_to_copy=("team",),
        ignore_undeclared=True,
        transformations=(
            Transformation("x.io/mem", factors, "x.io/gpu", True),
            Transformation("x.io/gpu", {}),
        ),
    )
    assert read(wrap(configuration(body))) == (expected, [])


@pytest.mark.parametrize("value", ["[]", "null"])
def test_an_empty_transformations_key_turns_the_default_ones_off(read, value):
    settings, _ = read(
        configuration(f"resources: {{transformations: {value}, excludeResourcePrefixes: [x]}}")
    )
    assert (settings.transformations, settings.exclude_resource_prefixes) == ((), ("x",))


@pytest.mark.parametrize(
    ("version", "body", "expected"),
    [
        ("v1beta2", "waitForPodsReady: {timeout: 1h30m}", WaitForPodsReady(5400, 5400)),
        ("v1beta2", "waitForPodsReady: {timeout: 1.5s, recoveryTimeout: 0s}", WaitForPodsReady(1.5, 0)),
        (
            "v1beta2",
            "waitForPodsReady: {timeout: 0s, blockAdmission: true}",
            WaitForPodsReady(1800, 1800, True),
        ),
        ("v1beta2", "featureGates: {DisableWaitForPodsReady: true}", None),
        ("v1beta2", "featureGates: {DisableWaitForPodsReady: false}", WaitForPodsReady()),
        ("v1beta1", "", None),
        ("v1beta1", "waitForPodsReady: {enable: false, timeout: 1m}", None),
        ("v1beta1", "waitForPodsReady: {enable: true}", WaitForPodsReady(300, 300, True)),
        (
            "v1beta1",
            (
                "waitForPodsReady: {enable: true, timeout: 500ms, blockAdmission: false, requeuingStrategy:"
                " {timestamp: Creation, backoffLimitCount: 0, backoffBaseSeconds: 2, backoffMaxSeconds: 9}}"
            ),
            WaitForPodsReady(0.5, 0.5, False, True, 0, 2, 9),
        ),
    ],
)
def test_wait_for_pods_ready_follows_the_files_version(read, version, body, expected):
    assert read(configuration(body, version)) == (replace(DEFAULTS, wait_for_pods_ready=expected), [])


@pytest.mark.parametrize(
    ("value", "kinds", "warned"),
    [
        ("[Run.v1.tekton.dev, Set.v2.a]", {("tekton.dev/v1", "Run"), ("a/v2", "Set")}, ""),
        ("[ReplicationController.v1.]", {("v1", "ReplicationController")}, ""),
        ("[Run.v1, Set.v2.a]", {("a/v2", "Set")}, "externalFrameworks: 'Run.v1' is not used"),
        ("[{name: Run.v1.a}]", set(), "is not Kind.version.group"),
        ("Run.v1.tekton.dev", set(), "externalFrameworks is not used, because it is not a list"),
    ],
)
def test_external_frameworks_are_read_and_a_malformed_one_is_named(read, value, kinds, warned):
    settings, warnings = read(configuration(f"integrations: {{externalFrameworks: {value}}}"))
    assert settings.external_frameworks == kinds
    assert [warned in warning for warning in warnings] == ([True] if warned else [])


@pytest.mark.parametrize(
    ("value", "expected", "warned"),
    [
        ("{workloads: {afterFinished: 1h, afterDeactivatedByKueue: 0s}}", Retention(3600, 0), ""),
        ("{workloads: {afterFinished: 0s, afterDeactivatedByKueue: null}}", Retention(0, None), ""),
        ("{workloads: null}", Retention(), ""),
        ("{workloads: {afterFinished: -1m, afterDeactivatedByKueue: 1m}}", Retention(), "afterFinished: exp"),
        ("{workloads: {afterFailed: 1m}}", Retention(), "workloads.afterFailed: unknown key"),
        ("soon", Retention(), "objectRetentionPolicies is not used"),
    ],
)
def test_retention_periods_are_read_and_a_mistake_deletes_nothing(read, value, expected, warned):
    settings, warnings = read(configuration(f"objectRetentionPolicies: {value}"))
    assert settings.retention == expected
    assert [warned in warning for warning in warnings] == ([True] if warned else [])


@pytest.mark.parametrize(
    ("gate", "warning"),
    [
        ("PartialAdmission: true", ""),
        ("MultiKueue: false", ""),
        ("PartialAdmission: false", "PartialAdmission is not used, because that feature is always on"),
        ("PriorityBoost: true", "PriorityBoost is not used, because that feature is always off"),
        ("TASProfileMixed: false", "TASProfileMixed is not used"),
        ("Teleport: true", "Teleport is not used, and Kueue v0.19.2 has no such gate"),
    ],
)
def test_a_feature_gate_gets_a_warning_unless_we_behave_as_it_says(read, gate, warning):
    _, warnings = read(configuration(f"featureGates: {{{gate}}}"))
    assert [each.partition("featureGates.")[2] for each in warnings] == ([warning] if warning else [])


def test_each_thing_without_effect_gets_one_warning(read):
    body = """
health: {healthProbeBindAddress: ":8081"}
fairSharing: {preemptionStrategies: [LessThanInitialShare]}
featureGates: {TASBalancedPlacement: true}
waitForPodsReady: {timeout: 1m}
integrations: {frameworks: [batch/job, example.com/thing, example.com/thing], podOptions: {}}
"""
    settings, warnings = read(configuration(body, "v1beta1"))
    assert settings.frameworks == {"batch/job"}
    assert [warning.partition("kueue.yaml: ")[2].split(" is not ")[0] for warning in warnings] == [
        "integrations.podOptions",
        "health",
        "featureGates.TASBalancedPlacement",
        "integrations.frameworks: example.com/thing",
        "waitForPodsReady",
        "fairSharing",
    ]


@pytest.mark.parametrize(
    ("version", "section", "strategies"),
    [
        ("v1beta2", "null", None),
        ("v1beta2", "{}", [FINAL, INITIAL]),
        ("v1beta2", f"{{preemptionStrategies: [{INITIAL}]}}", [INITIAL]),
        ("v1beta2", f"{{preemptionStrategies: [{FINAL}, {INITIAL}]}}", [FINAL, INITIAL]),
        ("v1beta1", "{enable: false}", None),
        ("v1beta1", "{enable: true}", [FINAL, INITIAL]),
        ("v1beta1", "{enable: true, preemptionStrategies: []}", [FINAL, INITIAL]),
        ("v1beta1", f"{{enable: true, preemptionStrategies: [{FINAL}]}}", [FINAL]),
    ],
)
def test_fair_sharing(read, version, section, strategies):
    settings, warnings = read(configuration(f"fairSharing: {section}", version))
    assert (settings.fair_sharing and list(settings.fair_sharing.strategies), warnings) == (strategies, [])


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_admission_fair_sharing(read, version):
    body = "admissionFairSharing: {usageHalfLifeTime: 168h, resourceWeights: {cpu: 0, nvidia.com/gpu: 2.5}}"
    settings, warnings = read(configuration(body, version))
    expected = AdmissionFairSharing(168 * 3600, 300, {"cpu": 0, "nvidia.com/gpu": 2.5})
    assert (settings.admission_fair_sharing, warnings) == (expected, [])


MISTAKES = {
    "fairSharing: {enable: true}": "fairSharing.enable: unknown key",
    "fairSharing: {preemptionStrategies: []}": "fairSharing.preemptionStrategies: expected",
    f"fairSharing: {{preemptionStrategies: [{INITIAL}, {FINAL}]}}": "or both in that order",
    "admissionFairSharing: {usageHalfLifeTime: -1h}": "usageHalfLifeTime: expected a duration",
    "admissionFairSharing: {resourceWeights: {cpu: -1}}": "admissionFairSharing.resourceWeights.cpu",
    "admissionFairSharing: {resourceWeights: {cpu: .nan}}": "admissionFairSharing.resourceWeights.cpu",
    "resource: {}": "resource: unknown key; allowed here: apiVersion, kind, resources",
    "waitForPodsReady: {enable: true}": "waitForPodsReady.enable: unknown key; allowed here: timeout",
    "waitForPodsReady: {timeout: 30}": "waitForPodsReady.timeout: expected a duration such as 90s",
    "waitForPodsReady: {timeout: -5m}": "waitForPodsReady.timeout: expected a duration",
    "waitForPodsReady: {requeuingStrategy: {timestamp: Now}}": "timestamp: .*'Eviction' or 'Creation'",
    "waitForPodsReady: {requeuingStrategy: {backoffLimitCount: -1}}": "backoffLimitCount: .* 0",
    "resources: [a]": "resources: ",
    "resources: {transformations: [{input: a, strategy: Drop}]}": "0.strategy: .*'Retain' or 'Replace'",
    "resources: {transformations: [{input: a, outputs: {b: lots}}]}": "outputs.b: 'lots' is not a quantity",
    "resources: {transformations: [{input: a, outputs: {b: .inf}}]}": "outputs.b: 'inf' is not a quantity",
    "resources: {transformations: [{input: a}, {input: a}]}": "only one is allowed for the input a",
    "resources: {quotaCheckStrategy: IgnoreUndeclared, excludeResourcePrefixes: [a]}": "only with quotaCheck",
    "managedJobsNamespaceSelector: {}": "managedJobsNamespaceSelector: must not match .* kube-system",
    "managedJobsNamespaceSelector: {matchExpressions: [{key: a, operator: In}]}": "a: values must be given",
    "managedJobsNamespaceSelector: {matchExpressions: [{key: a, operator: Is}]}": "operator: .*'NotIn'",
}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((configuration(body), message) for body, message in MISTAKES.items()),
        (configuration("", "v1"), "apiVersion: .*v1beta1.*v1beta2"),
        ("nvidia: {}", "kind: expected Kueue's Configuration"),
        (config_map(configuration(""), "other.yaml"), "data.controller_manager_config.yaml: expected"),
        (config_map(configuration("resources: {}\nresources: {}")), "the key resources is repeated"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(read, text, message):
    with pytest.raises(ConfigError, match=f"kueue.yaml: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("example", "count", "frameworks"),
    [("lab", "gpu", {"batch/job"}), ("deployment", "gpu", FRAMEWORKS), ("flavors", "gpualloc", FRAMEWORKS)],
)
def test_the_examples_multiply_by_their_slice_count(example, count, frameworks):
    settings, warnings = read_kueue_config(EXAMPLES / example / "config" / "kueue.yaml", DEFAULTS)
    assert [each.multiply_by for each in settings.transformations] == [f"nvidia.com/{count}"] * 2
    assert (settings.frameworks, warnings) == (frameworks, [])


def test_each_key_that_the_manual_lists_loads_and_gets_a_warning_or_not(read):
    manual = (EXAMPLES.parents[1] / "docs/kueue-coverage.md").read_text().split("## Configuration")[1]
    values = {
        "externalFrameworks": [],
        "frameworks": [],
        "labelKeysToCopy": [],
        "manageJobsWithoutQueueName": True,
        "managedJobsNamespaceSelector": {"matchLabels": {"a": "b"}},
        "excludeResourcePrefixes": [],
        "quotaCheckStrategy": "BlockUndeclared",
        "transformations": [],
    }
    rows = re.findall(r"^\| (honoured|warning) \|.*\| (`.*) \|$", manual, re.MULTILINE)
    listed = {key: result for result, keys in rows for key in re.findall("`(.+?)`", keys)}
    for key, result in listed.items():
        section, _, name = key.rpartition(".")
        body = {name: values.get(name, {})}
        _, warnings = read(configuration(yaml.safe_dump({section: body} if section else body)))
        assert [each.endswith(f": {key} is not used") for each in warnings] == [True] * (result == "warning")
    with pytest.raises(ConfigError) as error:
        read(configuration("unknown: 1"))
    allowed = set(str(error.value).partition("allowed here: ")[2].split(", "))
    assert allowed - {"apiVersion", "kind", "featureGates"} == {key.partition(".")[0] for key in listed}


def test_the_frameworks_of_kueues_shipped_configuration_are_all_queued(read):
    shipped = [
        *("batch/job", "pod", "deployment", "statefulset", "kubeflow.org/mpijob", "jobset.x-k8s.io/jobset"),
        *("ray.io/rayjob", "ray.io/raycluster", "ray.io/rayservice", "trainer.kubeflow.org/trainjob"),
        *("workload.codeflare.dev/appwrapper", "leaderworkerset.x-k8s.io/leaderworkerset"),
    ]
    settings, warnings = read(configuration(f"integrations: {{frameworks: {shipped}}}"))
    assert (settings.frameworks, warnings) == (set(shipped), [])
