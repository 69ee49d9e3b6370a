"""Each family's draft is built as it is stored, in each quantiser's format."""

from contextlib import contextmanager
from importlib.metadata import version

import pytest
from packaging.version import Version

from rope_shim.checking.scores.readings import IS_OLD
from rope_shim.harness import quantising, speculating
from rope_shim.harness.stubs import standing_in
from rope_shim.patches.mtp import _stored
from rope_shim.probing import NotApplicable
from rope_shim.probing.fixtures import checkpoints
from tests.patches import quantised
from tests.patches.conftest import requires
from tests.patches.draft_families import FAMILIES

pytestmark = requires("mtp.quantised")
each_pair = pytest.mark.parametrize(
    ("family", "form"), [(family, form) for family in FAMILIES for form in quantised.FORMATS]
)


@contextmanager
def served(make, speculative=None):
    try:
        serving = speculating.server(*make(), speculative)
        with quantising.as_on_any_device(), serving as server, quantising.without_kernels():
            yield server
    except NotApplicable as reason:
        pytest.skip(str(reason))


def loaded(server):
    found = []
    return server.complaints(lambda: found.append(server.load_draft())), found


def quantised_layers(draft):
    methods = {path: getattr(each, "quant_method", None) for path, each in draft.named_modules()}
    kinds = {path: type(each).__name__ for path, each in methods.items() if each}
    return [path for path, kind in kinds.items() if "Unquantized" not in kind]


def needs_no_gpu(form):
    if IS_OLD and form in ("gptq", "awq", "nvfp4"):
        pytest.skip("older releases build these only on a GPU")


@each_pair
def test_a_plain_draft_in_a_quantised_checkpoint_is_built_plain(family, form):
    def make():
        config, weights = FAMILIES[family]()
        settings = quantised.CONFIGS[quantised.FORMATS[form]]
        spared = {"ignore": ["lm_head"]} if "ignore" in settings else {}
        return {**config, "quantization_config": {**settings, **spared}}, weights

    needs_no_gpu(form)
    with served(make) as server:
        said, drafts = loaded(server)
    assert (said, quantised_layers(*drafts)) == ("", [])


@each_pair
def test_a_draft_that_is_quantised_whole_is_built_so(family, form):
    needs_no_gpu(form)
    if form == "int4" and Version(version("vllm")) < Version("0.10.1"):
        pytest.skip("this release asks for a GPU's capability as it builds these")
    with served(lambda: quantised.with_joint_too(form, *FAMILIES[family]())) as server:
        said, drafts = loaded(server)
    assert said == ""
    assert any(path.endswith(("_proj", "fc")) and "attn" not in path and "mlp" not in path
               for path in quantised_layers(*drafts))  # fmt: skip


def test_the_speculative_configs_quantisation_reaches_the_draft_alone():
    from vllm.model_executor.layers import quantization

    asked = []

    def note(config, layer, prefix=""):
        from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod

        asked.append(prefix)
        return UnquantizedLinearMethod() if isinstance(layer, LinearBase) else None

    with served(checkpoints.deepseek, {"quantization": "fp8"}) as server:
        quantization.get_quantization_config("fp8")  # which imports them all
        with standing_in(
            quantization.QuantizationConfig.__subclasses__(), {"get_quant_method": note}
        ):
            server.load_draft()
    assert {"o_proj", "eh_proj"} <= {each.rpartition(".")[2] for each in asked}
    assert server.config.quant_config is None


@requires("mtp.embedding-head")
def test_a_draft_with_no_copy_of_the_head_is_given_the_targets():
    def make():
        config, weights = FAMILIES["GLM-4.5"]()
        copies = ("1.shared_head.head.weight", "1.embed_tokens.weight")
        return config, {name: each for name, each in weights.items() if not name.endswith(copies)}

    with served(make) as server:
        head = server.attach_draft().model.layers["1"].shared_head.head.weight
        assert head.equal(server.target().lm_head.weight)


def test_a_vendors_own_call_for_a_method_reaches_its_quantiser():
    class Quantiser:
        def get_quant_method(self, layer, prefix, tid2eid=None):
            return tid2eid

    with _stored.choosing(Quantiser(), lambda stock, layer, prefix: "ours"):
        assert Quantiser().get_quant_method(None, "experts", tid2eid=7) == 7
        assert Quantiser().get_quant_method(None, "o_proj") == "ours"
