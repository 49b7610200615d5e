from models.serialization import build_network
from tests.fixtures import FORMAT_1
from training.optimizers import check_rate_patterns
from training.recipe import load_recipe


def test_every_recipe_key_of_the_first_release_is_accepted():
    recipe = load_recipe(str(FORMAT_1 / "recipe.toml"))
    (stage,) = recipe.stages
    check_rate_patterns(build_network(recipe.model, **recipe.config), stage)
    assert (stage.targets, stage.optimiser, stage.data, stage.mix.twins) == (2, "adamw", "colour", 0.5)
