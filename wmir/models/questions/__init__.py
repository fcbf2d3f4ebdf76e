"""The models of the task `questions`: Zheng et al.'s network, and stock vision-language models."""
