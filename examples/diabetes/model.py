from sklearn.neighbors import KNeighborsRegressor


def build(seed):
    return KNeighborsRegressor(n_neighbors=5)
