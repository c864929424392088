/**
 * Starts the Beam job server that the first argument names, for a cluster that has Beam's jars already.
 *
 * <p>Beam uploads all that `java.class.path` lists with every job, which takes longer than a small job does. It
 * insists on one file.
 */
public class JobServer {
  public static void main(String[] args) throws Exception {
    var smallJar = org.slf4j.Logger.class.getProtectionDomain().getCodeSource().getLocation();
    System.setProperty("java.class.path", smallJar.getPath());
    Object options = java.util.Arrays.copyOfRange(args, 1, args.length);
    Class.forName(args[0]).getMethod("main", String[].class).invoke(null, options);
  }
}
