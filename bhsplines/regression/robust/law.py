from bhsplines.likelihoods.laws import NormalLaw


def learn_law(z, w):
    return NormalLaw(), 0 * z
