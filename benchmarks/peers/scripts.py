"""What a user of each peer would write to fit one `s()` to a CSV file: 4,000 draws, and a printed summary."""

_BASIS = """
from scipy.interpolate import BSpline

table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
y, x, K = table[:, 0], table[:, 1:], 4
j = np.arange(1, K + 3)
basis = BSpline.design_matrix(x[:, 0], np.arange(-3, K + 4) / K, 3).toarray()
basis = basis @ (np.cos(np.pi * np.outer(np.arange(K + 3) + 0.5, j) / (K + 3)) / j)
linear = np.column_stack([np.ones(len(y)), x - x.mean(0)])
"""
NUMPYRO = f"""
import sys, numpyro
numpyro.set_host_device_count(4)
numpyro.enable_x64()
import jax, jax.numpy as jnp, numpy as np, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
{_BASIS}
def model():
    beta = numpyro.sample("beta", dist.Normal(0, 100).expand([5]))
    scale = numpyro.sample("scale", dist.HalfCauchy(0.5))
    v = numpyro.sample("v", dist.Normal(0, scale).expand([K + 2]))
    log_sigma = numpyro.sample("intercept", dist.Normal(0, 10)) + (basis - basis.mean(0)) @ v
    numpyro.sample("y", dist.Normal(linear @ beta, jnp.exp(log_sigma)), obs=y)

mcmc = MCMC(NUTS(model, dense_mass=True), num_warmup=500, num_samples=1000, num_chains=4, progress_bar=False)
mcmc.run(jax.random.PRNGKey(0))
mcmc.print_summary()
"""
NUTPIE = f"""
import sys, arviz, numpy as np, nutpie, pymc as pm
{_BASIS}
with pm.Model() as model:
    beta = pm.Normal("beta", 0, 100, shape=5)
    v = pm.Normal("v", 0, pm.HalfCauchy("scale", 0.5), shape=K + 2)
    log_sigma = pm.Normal("intercept", 0, 10) + (basis - basis.mean(0)) @ v
    pm.Normal("y", linear @ beta, pm.math.exp(log_sigma), observed=y)

compiled = nutpie.compile_pymc_model(model)
trace = nutpie.sample(
    compiled, tune=400, draws=1000, chains=4, seed=0, low_rank_modified_mass_matrix=True, progress_bar=False
)
print(arviz.summary(trace))
"""
LIESEL = """
import sys, jax.numpy as jnp, pandas as pd
import liesel.goose as gs, liesel.model as lsl, liesel_gam as gam
import tensorflow_probability.substrates.jax.distributions as tfd

data = pd.read_csv(sys.argv[1])
terms = gam.TermBuilder.from_df(data)
mean = gam.AdditivePredictor("mean", intercept=False)
mean += terms.lin("x1 + x2 + x3 + x4", include_intercept=True)
sigma = gam.AdditivePredictor("sigma", inv_link=jnp.exp)
sigma += terms.ps("x1", k=7)
model = lsl.Model([lsl.Var.new_obs(data["y"].to_numpy(), lsl.Dist(tfd.Normal, mean, sigma), name="y")])
results = gs.LieselMCMC(model).run_for_epochs(
    seed=0, num_chains=4, adaptation=0, burnin=200, posterior=1000, show_progress=False
)
print(gs.Summary(results))
"""
BAMLSS = """
suppressMessages(library(bamlss))
data <- read.csv(commandArgs(trailingOnly = TRUE)[1])
formulas <- list(y ~ x1 + x2 + x3 + x4, sigma ~ s(x1, bs = "ps", k = 7))
print(summary(bamlss(formulas, data = data, n.iter = 2200, burnin = 200, cores = 2, verbose = FALSE)))
"""
