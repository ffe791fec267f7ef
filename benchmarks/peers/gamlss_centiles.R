# gamlss's BCT with a smooth skew, on each fold of the growth chart. Rscript gamlss_centiles.R DATA.csv OUT.csv
suppressMessages(library(gamlss))
given <- commandArgs(TRUE)
table <- read.csv(given[1], stringsAsFactors = TRUE)
found <- data.frame(score = rep(NA_real_, nrow(table)), cdf = NA_real_, seconds = NA_real_)
for (held in sort(unique(table$fold))) {
  out <- table$fold == held
  # A held-out row stays in the design with no weight, so that it needs no separate prediction.
  table$weight <- ifelse(out, 0, 1)
  found$seconds[out] <- system.time(
    fit <- gamlss(bmi ~ sex + pvc(age, by = sex), sigma.formula = ~ pb(age) + sex, nu.formula = ~ pb(age) + sex,
                  family = "BCT", data = table, weights = weight,
                  control = gamlss.control(n.cyc = 60, c.crit = 0.05, trace = FALSE))
  )[["elapsed"]]
  at <- c(list(table$bmi[out]), lapply(c("mu", "sigma", "nu", "tau"), function(name) fitted(fit, name)[out]))
  found$score[out] <- do.call(dBCT, c(at, log = TRUE))
  found$cdf[out] <- do.call(pBCT, at)
}
write.csv(found, given[2], row.names = FALSE)
