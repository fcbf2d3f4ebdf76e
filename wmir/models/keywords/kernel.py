"""The visual term: the likelihood of an image's regions under a Gaussian kernel density on a training image's."""

import math
from collections.abc import Sequence

import torch

_BLOCK_SIZE = 2**19  # distances at a time, so that they stay in a CPU's cache
_MAX_QUERIES = 16
_MIN_EXPONENT = -80  # lower ones add nothing to a sum that has a 1, and their denormal results are slow


def compute_log_likelihoods(queries: torch.Tensor, items: torch.Tensor, bandwidths: Sequence[float]) -> torch.Tensor:
    """Return log P(V|s) in [bandwidths, queries, items], from two tensors of [images, regions, features].

    A bandwidth is the paper's beta. Beyond the result, memory does not depend on the number of images.
    """
    _, region_count, feature_count = items.shape
    query_region_count = queries.shape[1]
    result = queries.new_empty(len(bandwidths), len(queries), len(items))
    for query_start in range(0, len(queries), _MAX_QUERIES):
        query_block = queries[query_start : query_start + _MAX_QUERIES].flatten(0, 1)
        query_norms = query_block.square().sum(1)
        item_count = max(_BLOCK_SIZE // (len(query_block) * region_count), 1)
        for start in range(0, len(items), item_count):
            block = items[start : start + item_count].flatten(0, 1)
            # The negative squared distance, without the query's norm: [items, their regions, the queries' regions].
            scores = torch.addmm(block.square().sum(1, keepdim=True), block, query_block.T, beta=-1, alpha=2)
            scores = scores.view(-1, region_count, len(query_block))
            maxima = scores.amax(1)
            scores -= maxima[:, None]
            for index, bandwidth in enumerate(bandwidths):
                sums = (scores / bandwidth).clamp_(min=_MIN_EXPONENT).exp_().sum(1)
                log_densities = sums.log_() + (maxima - query_norms) / bandwidth
                log_likelihoods = log_densities.view(len(maxima), -1, query_region_count).sum(2)
                result[index, query_start : query_start + _MAX_QUERIES, start : start + item_count] = log_likelihoods.T
    constants = [math.log(region_count) + feature_count / 2 * math.log(2 * math.pi * value) for value in bandwidths]
    return result.sub_(query_region_count * result.new_tensor(constants)[:, None, None])
