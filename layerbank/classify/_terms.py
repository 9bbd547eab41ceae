"""The words of the report's part on classification. Each is explained where it first appears."""

_SPLITS = {
    "random": "The rows are dealt into five folds, and each is scored by a probe trained on the "
    "others.",
    "by-group": "Each group is scored by a probe trained on the other groups.",
    "zero-shot": "Each idiom is scored by a probe trained on idioms that share no word with it.",
    "column:split": "The corpus's own division into training and test rows.",
    "transfer": "A probe is trained on the rows with one value of a column, and scored on each.",
}
_BASELINES = {
    "majority class": "The baseline that always gives the one class that scores best.",
    "lookup": "The baseline that gives the commonest training label of the row's group, or word.",
    "overlap": "The baseline that reads only how many words two texts share, weighted by TF-IDF.",
}
_PROBES = {
    "linear": "A probe that fits ridge regression to the labels.",
    "logistic": "A probe that fits logistic regression.",
    "means": "A probe that gives the class whose mean vector is nearest.",
    "mlp": "A probe that is a neural network with one hidden layer.",
    "svm": "A probe that is a linear support vector machine.",
    "lexical-svm": "A support vector machine on the words around an idiom. It needs no model.",
}
_FEATURES = {
    "contextual": "The target words' vectors in their sentence.",
    "static": "The target words' input embeddings, which are the same in any sentence.",
    "masked": "The vectors at the targets' places when the model cannot see those words.",
    "pooled": "One vector for the whole text, such as the mean over its tokens.",
    "pair": "Two texts' vectors a and b, as |a - b| beside a * b. They are the targets' vectors, "
    "unless a pooling follows the colon. The baseline cosine reads only their cosine.",
}
_SEARCHES = {
    "upper layers": "The prediction is the mean of a probe for each layer of the upper half.",
    "mean of layers": "The prediction is the mean of a probe for each layer.",
    "exhaustive": "The probe is trained at every layer, and the development rows choose one.",
}
TERMS = _SPLITS | _BASELINES | _PROBES | _FEATURES | _SEARCHES
