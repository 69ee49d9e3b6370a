"""Uses each name that the guide of 0.2.0 offers, and that its example leaves out."""

from rope_shim.compat.get_rope import on_get_rope
from rope_shim.core.errors import StandDown
from rope_shim.core.tolerance import warn_or_refuse
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm


def apply(target):
    if not hasattr(target.module, "RotaryEmbedding"):
        raise StandDown("there is no rope here")
    target.add("RotaryEmbedding.rows", lambda rope: len(rope.cos_sin_cache))
    target.assign("RotaryEmbedding.__doc__", "Patched.")

    @target.wrap("YaRNScalingRotaryEmbedding.__init__")
    def noted(original, rope, *args, **kwargs):
        original(rope, *args, **kwargs)
        target.acted(changes_keys=False)

    on_get_rope(target, amend)


def amend(call):
    if call.spec.settings.get("quiet") and not call.caller:
        call.set_gain(1.0)
        call.set_rows(lambda stock: stock + 1, "one more")
        call.then(lambda rope: warn_or_refuse("it is quiet", "It stays so"))


@in_vllm()
def probe():
    from rope_shim.probing.fixtures import ropes

    if ropes.YARN.kind != "yarn":
        raise NotApplicable("it is for YaRN")
    rope = ropes.build(ropes.YARN.but(quiet=True))
    with defect_if_raises(AttributeError):
        if rope.rows() != ropes.YARN.max_position + 1:
            return Finding.check(False, "no row was added")
    return ropes.measure(rope, ropes.YARN.but(attention_factor=1.0))
