"""The shim's ties to vLLM that keep a server from being wrong whichever patches are on."""

from types import SimpleNamespace

import pytest

from rope_shim.bootstrap import ENGINE
from rope_shim.compat.get_rope import private_cache
from rope_shim.core.errors import Refusal
from rope_shim.harness import configs, models
from rope_shim.harness.switches import switched, switched_off


def test_a_fixed_cache_dir_has_a_folder_for_each_set_of_patches(tmp_path):
    try:
        from vllm.compilation.backends import VllmBackend
    except AttributeError:
        pytest.skip("this release's compiler cannot be imported without its kernels")

    class Backend:
        """Stops vLLM's own method at its first step, and says which folder it would have used."""

        compilation_config = SimpleNamespace(cache_dir=str(tmp_path))

        def __getattr__(self, name):
            raise InterruptedError(self.compilation_config.cache_dir)

    def folders():
        ENGINE.acts.start_model()
        with pytest.raises(InterruptedError) as stop:
            VllmBackend.__call__(Backend(), None, [])
        assert Backend.compilation_config.cache_dir == str(tmp_path)
        return str(stop.value)

    patched = folders()
    with switched_off("rope.served-length"):
        fewer = folders()
    with switched_off("all"):
        stock = folders()
    assert len({patched, fewer, stock}) == 3
    assert (folders(), stock) == (patched, str(tmp_path))


def test_the_compile_key_follows_every_table():
    import vllm.envs

    key_of = vars(vllm.envs).get("compile_factors") or vllm.envs.compute_hash

    def key(length, **settings):
        with private_cache():
            models.get_rope(32, length, settings, neox=True, dtype=None)
            ENGINE.acts.start_model()  # as for a rope that no patch changes
            return repr(key_of())

    assert key(64) == key(64)
    assert len({key(64), key(128), key(64, partial_rotary_factor=0.5)}) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "site.toml"),
        ('[patches."mtp.audit"]\nenable = false', "did you mean 'enabled'"),
        ('[lock]\n"config.speling" = 1', "did you mean 'config.spelling'"),
    ],
    ids=["missing", "a misspelt key", "a misspelt pin"],
)
def test_no_model_is_read_under_a_site_config_that_cannot_be_used(tmp_path, text, cause):
    if text:
        (tmp_path / "site.toml").write_text(text)
    with switched(ROPE_SHIM_CONFIG=str(tmp_path / "site.toml")):
        models.make_rope(32, 64, {})  # a program that only uses vLLM's layers goes on
        with pytest.raises((Refusal, ValueError), match=f"ROPE_SHIM_DISABLE=all.*{cause}"):
            configs.parse(configs.LLAMA)
        with switched(ROPE_SHIM_DISABLE="all"):
            assert configs.parse(configs.LLAMA).max_model_len == 1024
