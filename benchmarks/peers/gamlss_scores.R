# Held-out log densities of gamlss. Rscript gamlss_scores.R DATA.csv MEAN SIGMA FAMILY OUT.csv
# A fold that cannot be fitted is left missing.
suppressMessages(library(gamlss))
given <- commandArgs(TRUE)
table <- read.csv(given[1], stringsAsFactors = TRUE)
family <- given[4]
score <- rep(NA_real_, nrow(table))
for (held in sort(unique(table$fold))) {
  out <- table$fold == held
  # A held-out row stays in the design with no weight, so that it needs no separate prediction.
  table$weight <- ifelse(out, 0, 1)
  try({
    fit <- gamlss(as.formula(given[2]), sigma.formula = as.formula(paste("~", given[3])), family = family,
                  data = table, weights = weight, control = gamlss.control(n.cyc = 60, c.crit = 0.05, trace = FALSE))
    at <- lapply(c("mu", "sigma", "nu", "tau"), function(name) fitted(fit, name)[out])
    score[out] <- do.call(paste0("d", family), c(list(fit$y[out]), at, log = TRUE))
  })
}
write.csv(data.frame(score), given[5], row.names = FALSE)
