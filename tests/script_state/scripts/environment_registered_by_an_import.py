import gymnasium
import project.environments  # noqa: F401


def train(config):
    return gymnasium.make("Short-v0").spec.max_episode_steps * config["x"]
