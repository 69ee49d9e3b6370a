import pytest

pytestmark = pytest.mark.engine
RAMP_OFF = {"ROPE_SHIM_DISABLE": "mrope.yarn-ramp"}
CASES = {
    "default": {"driver": {}, "node": {}},
    "one off": {"driver": RAMP_OFF, "node": {}},
    "all off": {"driver": {"ROPE_SHIM_DISABLE": "all"}, "node": {}},
    "differs": {"driver": {}, "node": RAMP_OFF},
}


@pytest.fixture(scope="module")
def actors(engine, qwen_vl):
    job = {"model": qwen_vl["model"], "cases": CASES}
    return engine.run("ray_actors.py", job, launcher=("unshare", "--map-root-user", "--net"))


@pytest.mark.parametrize(
    ("case", "probe"), [("default", "right"), ("one off", "wrong"), ("all off", "wrong")]
)
def test_the_drivers_settings_reach_an_actor(actors, case, probe):
    assert actors[case] == {"probe": probe, "problems": []}


def test_an_actor_that_differs_from_its_driver_refuses_to_start(actors):
    assert "only the driver has mrope.yarn-ramp v1" in actors["differs"]["refused"]
