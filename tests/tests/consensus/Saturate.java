import java.io.File;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.zookeeper.ZooDefs.Ids;
import org.apache.zookeeper.server.DataTree;
import org.apache.zookeeper.server.persistence.FileTxnSnapLog;

/** Writes a snapshot to the folder args[0], in which the node args[1] has nearly run out of sequence numbers. */
public class Saturate {
    public static void main(String[] args) throws Exception {
        DataTree tree = new DataTree();
        String child = args[1] + "/child";
        tree.createNode(args[1], new byte[0], Ids.OPEN_ACL_UNSAFE, 0, -1, 1, 1);
        tree.createNode(child, new byte[0], Ids.OPEN_ACL_UNSAFE, 0, Integer.MAX_VALUE - 1, 2, 2);
        tree.deleteNode(child, 3);
        tree.lastProcessedZxid = 3;
        File folder = new File(args[0]);
        new FileTxnSnapLog(folder, folder).save(tree, new ConcurrentHashMap<>(), true);
    }
}
