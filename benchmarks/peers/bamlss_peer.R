# bamlss with P-splines and its defaults: backfitting to the mode, and then IWLS proposals.
# Each core runs one chain. Only the draws after burn-in are timed.

suppressMessages(library(bamlss))
source("benchmarks/peers/job.R")
set.seed(0, kind = "L'Ecuyer-CMRG")
BURN_IN <- 30
PILOT <- 20

family <- "gaussian"
if (settings$errors == "student") {
  suppressMessages(library(gamlss))
  family <- TF
}
fit <- function(...) {
  bamlss(formulas, family, data, ..., samplestats = FALSE, results = FALSE, verbose = FALSE)
}
mode <- unlist(fit(sampler = FALSE, maxit = 20)$parameters)
sample <- function(burnin, draws, cores = NULL) {
  fit(start = mode, optimizer = FALSE, n.iter = burnin + draws, burnin = burnin, cores = cores)
}
seconds_of <- function(fitted) fitted$model.stats$sampler$runtime[[1]]

invisible(sample(1, 2))  # lets R compile what the chains will inherit
pilot <- seconds_of(sample(1, PILOT))
overhead <- min(pilot, seconds_of(sample(1, 1)))  # the sampler's set-up, which is not counted
pace <- max(pilot - overhead, pilot / 4) / PILOT
draws <- max(200, round(settings$seconds / pace))
fitted <- sample(BURN_IN, draws, settings$cores)
seconds <- (seconds_of(fitted) - overhead) * draws / (BURN_IN + draws)

beta <- as.matrix(fitted$samples)[, paste0("mu.p.", c("(Intercept)", linear))]
log_sigma <- t(as.matrix(predict(fitted, probes, model = "sigma", FUN = identity)))
chain <- rep(seq_len(settings$cores), each = nrow(beta) / settings$cores)
write_run(0, sprintf("%d x %d draws", settings$cores, draws), seconds, chain, cbind(beta, log_sigma))
