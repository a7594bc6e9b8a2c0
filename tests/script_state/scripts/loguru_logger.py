import loguru
from loguru import logger

logger.add("train.log")


def train(config):
    logger.info("x is {}", config["x"])
    return logger is loguru.logger
