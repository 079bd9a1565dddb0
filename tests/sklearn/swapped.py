"""A pytest plugin that puts these estimators in the place of those of `sklearn.svm`."""

from sklearn import svm

from jaxsvm import sklearn as estimators

for name in {*estimators.__all__} - {"SVCCV"}:
    setattr(svm, name, getattr(estimators, name))
