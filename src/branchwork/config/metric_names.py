"""Whether higher or lower is better, for the metric names that common libraries print."""

import re
from collections.abc import Iterator
from typing import Literal

Goal = Literal["maximize", "minimize"]


def _table(text: str) -> frozenset[str]:
    """Names without their underscores, so that `log_loss`, `logloss` and `LogLoss` are one."""
    return frozenset(text.replace("_", "").split())


_HIGHER = _table("""
    acc accuracy precision prec recall sensitivity specificity f1 f2 fbeta f_score f_measure tpr tnr
    true_positive_rate true_negative_rate negative_predictive_value positive_likelihood_ratio ep_ret
    auc auroc auprc aupr aucpr prauc rocauc auc_mu ap map mar mrr dcg ndcg hit_rate reciprocal_rank
    iou miou jaccard dice intersection_over_union panoptic_quality mcc matthews kappa
    r2 r_squared explained_variance d2_absolute_error d2_brier d2_log_loss d2_pinball d2_tweedie
    pearson pearsonr spearman spearmanr kendall concordance c_index cosine_similarity
    rand_score rand_index ari nmi mutual_info completeness homogeneity v_measure fowlkes_mallows silhouette
    calinski_harabasz bleu sacrebleu chrf meteor rouge rougel rougelsum bertscore cider exact_match em
    psnr ssim snr sdr pesq stoi signal_noise_ratio signal_distortion_ratio structural_similarity
    inception_score clip_score reward rewards rew return returns success_rate win_rate pass_rate
    pass_at pass1 elo fitness likelihood loglik elbo throughput sps samples_per_second tokens_per_second
    combined_score
""")
_LOWER = _table("""
    loss error err errors mse rmse nrmse mae mape smape wmape mase msle rmsle mphe l1 l2 merror
    logloss mlogloss nll nloglik cross_entropy xent xentropy bce hinge huber log_cosh pinball deviance
    poisson brier crps ece kld kl_div kl_divergence kullback_leibler negative_log_likelihood
    negative_likelihood_ratio perplexity ppl bpb bpc bpd bits_per_byte bits_per_char bits_per_dim
    wer cer ter eer fpr fnr false_positive_rate false_negative_rate edit_distance hamming_distance
    fid kid fvd lpips inception_distance davies_bouldin aic bic regret cost latency runtime
""")
_HIGHER_IF_ALONE = _table("top1 top5 score")
"""These say nothing beside another name, as in `top1_error` and `brier_score`."""
_NEUTRAL = _table("""
    train training tr val valid validation eval evaluation dev test cv oof oob holdout best final last ema
    mean avg average median total overall all macro micro weighted samples binary multiclass ovo ovr
    epoch step batch episode per class at top k score value rate index measure metric metrics coef coeff
    coefficient corr corrcoef correlation pct percent ms s sec seconds b box bbox mask segm
    on the set data of images small medium large unlabelled
""")
"""Words that may follow a name and leave its direction as it is. Any other does not: `loss_scale`."""
_ALTERING = _table("""
    std stdev stddev sd se sem stderr standard var variance delta diff change gap drop gain improvement
    reduction decrease increase to until minus inv inverse negative negated non not no rank lost
""")
"""Words that, before a name, make it another quantity, as in `std_accuracy` and `time_to_accuracy`."""
_OF_THE_MACHINE = _table("throughput sps second cost latency runtime")
_NAMES = _HIGHER | _LOWER | _HIGHER_IF_ALONE
_IN_FILES = ("csv:", "json:", "tensorboard:", "wandb:")
_LONGEST_NAME = 6
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")


def words_of(name: str) -> list[str]:
    """In lower case: `valRMSE@10` has `val`, `rmse` and `10`."""
    return [word.lower() for word in _WORD.findall(name)]


def known_goal(name: str) -> Goal | None:
    """The direction of a well-known metric, or None if its name does not settle it."""
    name = re.sub(r"^rank \d+ ", "", _without_file(name))
    terms = list(_terms(words_of(name)))
    known = [term for term in terms if term in _HIGHER or term in _LOWER]
    if not known and all(term in _NEUTRAL or term in _HIGHER_IF_ALONE or term.isdigit() for term in terms):
        known = [term for term in terms if term in _HIGHER_IF_ALONE]
    if len({term in _LOWER for term in known}) != 1 or re.match(r"\s*1?\s*-|1\s*/", name):
        return None
    before, after = terms[: (end := terms.index(known[-1]))], terms[end + 1 :]
    if _ALTERING.intersection(before) or not all(
        term in _NEUTRAL or term in _HIGHER_IF_ALONE or term.isdigit() for term in after
    ):
        return None
    return "minimize" if (known[0] in _LOWER) != ("neg" in before) else "maximize"


def measures_quality(name: str) -> bool:
    """Whether it is a well-known metric that, unlike a speed, is the same whenever training is."""
    return known_goal(name) is not None and _OF_THE_MACHINE.isdisjoint(words_of(_without_file(name)))


def _without_file(name: str) -> str:
    """`val_acc` for `csv:runs/loss.csv:val_acc`."""
    return name.rpartition(":")[2] if name.startswith(_IN_FILES) else name


def _terms(words: list[str]) -> Iterator[str]:
    """The words, with the longest runs of them that the tables hold joined into one."""
    while words:
        lengths = range(min(len(words), _LONGEST_NAME), 1, -1)
        length = next((length for length in lengths if "".join(words[:length]) in _NAMES), 1)
        yield "".join(words[:length])
        words = words[length:]
