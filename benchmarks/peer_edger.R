# edgeR's quasi-likelihood pipeline: Rscript peer_edger.R FORMULA FOLDER...
# Each folder holds counts.csv (genes x samples) and samples.csv, and gets edger.csv, with a test of
# each coefficient of `condition`. Prints the wall and CPU seconds, without reading and writing.
suppressMessages(library(edgeR))
arguments <- commandArgs(trailingOnly = TRUE)
seconds <- 0
for (folder in arguments[-1]) {
  counts <- as.matrix(read.csv(file.path(folder, "counts.csv"), row.names = 1))
  samples <- read.csv(file.path(folder, "samples.csv"), stringsAsFactors = TRUE)
  seconds <- seconds + system.time({
    design <- model.matrix(as.formula(arguments[1]), samples)
    y <- DGEList(counts)
    y <- calcNormFactors(y[filterByExpr(y, design), , keep.lib.sizes = FALSE])
    y <- estimateDisp(y, design, tagwise = FALSE) # the test needs only the trend
    fit <- glmQLFit(y, design)
    tables <- lapply(grep("^condition", colnames(design), value = TRUE), function(name) {
      table <- topTags(glmQLFTest(fit, coef = name), n = Inf, sort.by = "none")$table
      cbind(gene = rownames(table), coefficient = name, table, trend = y$trended.dispersion,
            deviance = fit$deviance)
    })
  })
  write.csv(do.call(rbind, tables), file.path(folder, "edger.csv"), row.names = FALSE)
  write.csv(y$samples, file.path(folder, "edger_samples.csv"))
}
cat(seconds[["elapsed"]], seconds[["user.self"]] + seconds[["sys.self"]], "\n")
